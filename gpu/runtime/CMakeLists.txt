ddp_library(ddp_gpu_runtime STATIC)
set_target_properties(ddp_gpu_runtime PROPERTIES EXPORT_NAME detail_gpu_runtime)
ddp_optional_source(ddp_gpu_runtime DDP_HAS_CUDA cuda.cpp absent.cpp CUDA::cudart)
