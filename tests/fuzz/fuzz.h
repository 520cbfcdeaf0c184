/* The fuzzer's targets. Each takes any bytes, and ends the program if it finds a fault. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kern/kern.h"

typedef void fuzz_target(const uint8_t *data, size_t bytes);

fuzz_target fuzz_arguments, fuzz_observer, fuzz_weights, fuzz_safetensors, fuzz_log, fuzz_model;

#define EXPECT(condition) expect(condition, #condition)
void expect(bool condition, const char *text);

/* The floating-point mode that a byte stands for. Half of all bytes give the usual mode. */
unsigned mode_of(uint8_t byte);

/* Writes the log's trace, and makes and writes its report, with each allocation failing in turn. */
void report_on_log(kern_log *log);

#endif
