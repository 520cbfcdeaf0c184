/* Makes the extension take PyTorch's CPU tensors for tensors on the emulator's device 0.
 *
 * `make python-emulated` links this file into the extension, and appends each Python file of this folder to
 * the package's module of the same name. NumPy's arrays still go to the CPU's kernels, so one process can
 * compare the two devices. It needs PyTorch 2.10 or later, for DLPack's exchange functions. */
#include "binding.h"

#include "gpu/platform.cuh"
#include "tests/gpu_emulator/control.h"

/* What PyTorch's build for the emulated vendor says of its tensors, and demands of an allocation. */
enum { EMULATED_DEVICE_TYPE = KERNI_GPU_IS_HIP ? DL_ROCM : DL_CUDA };

static const dl_exchange *pytorchs;
static dl_exchange emulated;

/* Tensors in the emulator's pinned memory stay on the host, as a cache's tables do beside a real GPU. */
static int from_object(void *object, dl_managed **managed)
{
    const int status = pytorchs->from_object(object, managed);
    if (status != 0)
        return status;
    dl_tensor *tensor = &(*managed)->tensor;
    struct cudaPointerAttributes memory = {0};
    (void)cudaPointerGetAttributes(&memory, tensor->data);
    if (memory.type != cudaMemoryTypeHost) {
        tensor->device_type = EMULATED_DEVICE_TYPE;
        tensor->device = 0;
    }
    return 0;
}

static int allocate(dl_tensor *prototype, dl_managed **made, void *error_context,
                    void (*set_error)(void *error_context, const char *kind, const char *message))
{
    if (prototype->device_type != EMULATED_DEVICE_TYPE) {
        set_error(error_context, "BufferError", "unsupported device type");
        return -1;
    }
    dl_tensor on_cpu = *prototype;
    on_cpu.device_type = DL_CPU;
    return pytorchs->allocate(&on_cpu, made, error_context, set_error);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
bool __real_is_torch(call *c, PyObject *object);
bool __wrap_is_torch(call *c, PyObject *object);

bool __wrap_is_torch(call *c, PyObject *object)
{
    const bool answer = __real_is_torch(c, object);
    if (torch.exchange && !pytorchs) {
        pytorchs = torch.exchange;
        emulated = *pytorchs;
        emulated.allocate = allocate;
        emulated.from_object = from_object;
        torch.exchange = &emulated;
    }
    return answer;
}
// NOLINTEND(bugprone-reserved-identifier)

__attribute__((constructor)) static void share_host_memory(void) { emulator_share_host_memory(); }
