# What `kit build` makes on a host with an AMD card: the usual rules, on the sources that scripts/gpu-bundle-sources
# copied. The host need not have SIMDe, Python's headers or Check, so what depends on those was carried along.
override KERNEL_OBJECTS := $(shell find carried/kernels -name '*.o')
override NATIVE_OBJECTS := $(shell find carried/native -name '*.o')
override DEPS           := carried/deps
override BUILD          := build
override BUNDLE         := ..

include Makefile
