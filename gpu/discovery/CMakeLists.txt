# Finding GPUs and giving them to workers. It links no CUDA: NVML is loaded at run time if it is there.
ddp_library(ddp_gpu_discovery STATIC binding.cpp health.cpp inventory.cpp numa.cpp selection.cpp)
target_link_libraries(ddp_gpu_discovery PRIVATE ddp_store ${CMAKE_DL_LIBS})
