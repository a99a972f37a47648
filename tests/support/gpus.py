"""The stand-ins for the driver's libraries. tests/gpu/fake_nvml.cpp and fake_cuda.cpp say how to steer them."""

from support.jobs import TEST_BIN

DRIVER = f"{TEST_BIN / 'fake-nvml'}:{TEST_BIN / 'fake-cuda'}"


def with_gpus(gpus, visible=None, **more):
    return {"LD_LIBRARY_PATH": DRIVER, "FAKE_NVML_GPUS": gpus, "CUDA_VISIBLE_DEVICES": visible, **more}
