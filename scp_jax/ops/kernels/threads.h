// Shares a kernel's work among XLA's threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// Calls `work(0)` to `work(tasks - 1)`. Each thread takes a run of neighbouring tasks, and then
// helps with the others' runs. The caller works too, and waits only for tasks that have begun, so a
// pool that is busy or slow to wake cannot hold it up.
template <typename Work>
void in_parallel(ffi::ThreadPool pool, int64_t tasks, const Work& work) {
  struct alignas(64) Run {
    std::atomic<int64_t> begun{0}, done{0};
  };
  const int64_t threads = std::max<int64_t>(1, std::min(pool.num_threads(), tasks));
  const auto start = [=](int64_t run) { return tasks * run / threads; };
  // A thread that wakes after we have returned still reads these, but never `work`.
  const auto runs = std::make_shared<std::vector<Run>>(threads);
  const auto take_tasks = [=, &work](int64_t own) {
    for (int64_t n = own; n < own + threads; ++n) {
      const int64_t run = n % threads, first = start(run), end = start(run + 1);
      auto& [begun, done] = (*runs)[run];
      for (int64_t task; first + begun < end && (task = first + begun++) < end; ++done) work(task);
    }
  };
  for (int64_t own = 1; own < threads; ++own) pool.Schedule([=] { take_tasks(own); });
  take_tasks(0);
  // The thread that we wait for may need our core.
  for (int64_t run = 0; run < threads; ++run) {
    while ((*runs)[run].done < start(run + 1) - start(run)) std::this_thread::yield();
  }
}
