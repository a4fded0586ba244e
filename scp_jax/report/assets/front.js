const [main, problem, chips] = ["main", ".problem", "#steering"].map((s) => document.querySelector(s));
const steering = new Map(); // From a word to "with" or "without".
let photo, latest;

function chip([word, way]) {
  const button = document.createElement("button");
  button.textContent = `${way} ${word} ×`;
  button.addEventListener("click", () => steering.delete(word) && caption());
  return button;
}

async function caption() {
  latest?.abort();
  const { signal } = (latest = new AbortController());
  const query = new URLSearchParams([...steering].map(([word, way]) => [way, word]));
  chips.replaceChildren(...[...steering].map(chip));
  main.ariaBusy = "true";
  try {
    const answer = await fetch(`card?sentence=true&${query}`, { method: "POST", body: photo, signal });
    if (!answer.ok) throw new Error((await answer.json()).error);
    main.innerHTML = await answer.text(); // The server has escaped it.
    problem.textContent = "";
  } catch (error) {
    if (signal.aborted) return;
    problem.textContent = error.message;
  }
  main.ariaBusy = "false";
}

function take(file) {
  if (!file) return;
  photo = file;
  steering.clear();
  main.replaceChildren();
  caption();
}

function steer({ target }) {
  const word = target.closest(".node")?.dataset.word;
  if (!word) return;
  const spaced = (text) => ` ${text.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, " ")} `;
  const isSaid = spaced(main.querySelector(".caption").textContent).includes(spaced(word));
  steering.set(word, isSaid ? "without" : "with");
  caption();
}

document.querySelector("input").addEventListener("change", ({ target }) => take(target.files[0]));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  take(event.dataTransfer.files[0]);
});
main.addEventListener("click", steer);
main.addEventListener("keydown", (event) => event.key === "Enter" && steer(event));
