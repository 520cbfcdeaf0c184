// A C++ host that lends kern its threads.
#include <cstdio>
#include <thread>
#include <vector>

#include <kern/kern.h>

int main()
{
    kern_cpu_options options = {};
    options.size = sizeof options;
    options.threads = 2;
    options.parallel_for = [](void *, int32_t count, kern_task *task, void *work) {
        std::vector<std::thread> threads;
        threads.reserve(count);
        for (int32_t i = 0; i < count; i++)
            threads.emplace_back(task, work, i);
        for (std::thread &thread : threads)
            thread.join();
    };
    const int64_t rows = 500, cols = 700;
    std::vector<float> matrix(rows * cols), transposed(rows * cols);
    matrix[3 * cols + 699] = 1;

    kern_context *ctx = nullptr;
    if (kern_cpu_context_create(&options, &ctx) != KERN_OK ||
        kern_transpose(ctx, sizeof(float), rows, cols, matrix.data(), 0, transposed.data(), 0) != KERN_OK)
        std::puts(kern_last_error());
    kern_context_destroy(ctx);
    return transposed[699 * rows + 3] == 1 ? 0 : 1;
}
