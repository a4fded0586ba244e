"""The Python API."""

import io
import logging
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from PIL import Image

from scp_jax import Caption, Captioner, UnreadableImages, UserError, train
from tests.support.cli import read_json


@pytest.fixture(scope="module")
def captioner(finished_run):
    return Captioner.load(finished_run)


@pytest.fixture(scope="module")
def image(finished_run):
    return finished_run / "scenes/images/scene-00009.png"


def test_every_form_of_an_image_gives_the_runs_caption(captioner, image, finished_run, tmp_path):
    pixels, exif = np.asarray(Image.open(image)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=exif)
    opaque = np.dstack([pixels, np.full_like(pixels[..., 0], 255)])
    arrays = pixels, pixels / 255, pixels.astype(int), pixels.astype(np.uint16) * 257, opaque
    forms = [str(image), Image.open(image), Image.open(tmp_path / "turned.png"), *arrays]
    forms += [data := image.read_bytes(), bytearray(data), io.BytesIO(data)]
    one = captioner.caption(image)
    assert one.text == read_json(finished_run / "captions/scst-test.json")[0]["caption"]
    assert one.concepts
    assert [captioner.caption(form) for form in forms] == [one] * len(forms)


def test_many_images_give_a_list_in_their_order(captioner, image):
    other = image.with_name("scene-00001.png")
    chances = [c.log_probability for c in captioner.caption(iter([other, image]))]
    alone = [captioner.caption(file).log_probability for file in (other, image)]
    assert chances == pytest.approx(alone, abs=1e-4)
    assert captioner.caption([]) == []


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("gone.jpg", "gone.jpg does not exist"),
        (np.zeros((3, 48, 48)), "height, width"),
        (np.zeros((2, 48, 48, 3)), r"list\(array\)"),
        (np.full((48, 48, 3), -1.0), "without normalising"),
        (np.full((48, 48, 3), np.nan), "no real numbers"),
        (None, "Image 0 is of type NoneType. Give a path"),
        (b"", "Image 0 cannot be read as an image"),
        (io.TextIOWrapper(io.BytesIO(b"\xff\xd8"), "utf-8"), 'Open it with "rb"'),
    ],
)
def test_what_is_no_image_is_named(captioner, bad, message):
    with pytest.raises(UserError, match=message):
        captioner.caption(bad)


def test_a_folder_and_open_files_give_named_captions(captioner, image, tmp_path):
    files = [shutil.copy(image.with_name(f"scene-0000{n}.png"), tmp_path) for n in range(7)]

    def opened():
        for name in files:
            with open(name, "rb") as file:
                yield file

    captions = captioner.caption(tmp_path)
    assert [own.image for own in captions] == files
    assert [(own, own.image) for own in captioner.caption(opened())] == [
        *zip(captions, files, strict=True)
    ]


def test_a_bad_image_loses_no_other_caption(captioner, image, tmp_path):
    given = [image, "gone.jpg", None, np.zeros((3, 48, 48)), tmp_path, image.read_bytes()]
    with pytest.raises(UnreadableImages, match=r"gone\.jpg does not exist.* 4 of 6") as raised:
        captioner.caption(given)
    sent_back_by_a_worker = pickle.loads(pickle.dumps(raised.value))
    for results in (sent_back_by_a_worker.results, [*captioner.stream(given)]):
        assert [type(own) for own in results] == [Caption, *[UserError] * 4, Caption]
        assert results[0].text == results[-1].text == captioner.caption(image).text


def test_a_stream_gives_captions_before_its_images_end(captioner, image):
    assert next(captioner.stream(iter(lambda: image, None))).text


def test_no_number_of_images_compiles_after_loading(finished_run, image, caplog):
    captioner = Captioner.load(finished_run)
    with jax.log_compiles():
        for count in (1, 2, 3, 5, 19):
            captioner.caption([image] * count, sentence=count == 2)
        assert "Compiling" not in caplog.text
        captioner.caption(image, top=2)
        assert "Compiling" in caplog.text


def test_threads_share_a_captioner_and_leave_the_loggers_level(captioner, image, monkeypatch):
    monkeypatch.setattr(logging.getLogger("scp_jax"), "setLevel", None)
    files = sorted(image.parent.iterdir())[:12]
    with ThreadPoolExecutor(4) as threads:
        assert [*threads.map(captioner.caption, files)] == [*map(captioner.caption, files)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_after_a_fork_it_says_what_to_do(finished_run, image):
    program = (
        "import os, signal, sys, scp_jax\n"
        "captioner = scp_jax.Captioner.load(sys.argv[1])\n"
        "if not os.fork():\n"
        "    signal.alarm(300)\n"
        "    try: captioner.caption(sys.argv[2])\n"
        "    except scp_jax.UserError as error: print(error, flush=True)\n"
        "    os._exit(0)\n"
        "os.wait()"
    )
    command = sys.executable, "-c", program, finished_run, image
    assert 'get_context("spawn")' in subprocess.run(command, capture_output=True, text=True).stdout


def test_a_wrong_judge_is_named(finished_run):
    with pytest.raises(UserError, match="Did you mean 'clip'"):
        Captioner.load(finished_run, judge="clpi")


def test_it_trains_and_captions_without_printing(run_copy, image):
    program = (
        "import sys, scp_jax\n"
        "settings = {'data.scenes': 60, 'xe.epochs': 2, 'log_every': 3, 'decode.beam_size': 2}\n"
        "assert 'CIDEr' in scp_jax.train('smoke', sys.argv[1], settings)['scst']['test']\n"
        "assert scp_jax.Captioner.load(sys.argv[1]).caption(sys.argv[2]).text"
    )
    done = subprocess.run([sys.executable, "-c", program, run_copy, image], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_wrong_setting_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Did you mean 'xe\.epochs'"):
        train("smoke", tmp_path, {"xe.epoch": 1})
