/* A stand-in for libnvidia-ml.so.1 with three GPUs, loaded by the real nvidia-ml-py.
   NVML_CORES holds each GPU's nearest core, such as "0 1 0". A core of -1 means that NVML does not know. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9, COUNT = 3 };

static int cores[COUNT];

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    const char *text = getenv("NVML_CORES");
    return text && sscanf(text, "%d %d %d", &cores[0], &cores[1], &cores[2]) == COUNT ? SUCCESS : DRIVER_NOT_LOADED;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = COUNT;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) {
    if (index >= COUNT) return INVALID_ARGUMENT;
    *device = &cores[index];
    return SUCCESS;
}

int nvmlDeviceGetUUID(int *device, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-%d%d-stand-in", (int)(device - cores), (int)(device - cores));
    return SUCCESS;
}

/* With NVML_MIXED set, the last GPU is of another kind. */
int nvmlDeviceGetName(int *device, char *name, unsigned length) {
    snprintf(name, length, "%s", getenv("NVML_MIXED") && device == &cores[COUNT - 1] ? "Large" : "Small");
    return SUCCESS;
}

int nvmlDeviceGetCpuAffinity(int *device, unsigned words, unsigned long *mask) {
    if (*device < 0) return NOT_SUPPORTED;
    memset(mask, 0, words * sizeof *mask);
    if ((unsigned)*device / 64 < words) mask[*device / 64] = 1UL << *device % 64;
    return SUCCESS;
}

/* Each has 80 GB, of which the first uses 1, the second 2 and the third 3. */
int nvmlDeviceGetMemoryInfo(int *device, unsigned long long *total_free_used) {
    total_free_used[0] = 80000000000ULL;
    total_free_used[2] = 1000000000ULL * (device - cores + 1);
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return SUCCESS;
}
