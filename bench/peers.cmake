# The optional peers of vramkit-bench.

if(VRAMKIT_BENCH_PYTORCH)
  vramkit_check_needs("the PyTorch cases of vramkit-bench" vramkit_torch)
  if(can_build)
    message(STATUS "vramkit: benchmarks include PyTorch, from ${VRAMKIT_TORCH_DIR}")
    target_sources(vramkit-bench PRIVATE allocators/pytorch_cases.cpp)
    target_compile_definitions(vramkit-bench PRIVATE VRAMKIT_BENCH_HAS_PYTORCH)
    target_link_libraries(vramkit-bench PRIVATE vramkit_torch)
  endif()
endif()

if(VRAMKIT_BENCH_RMM)
  vramkit_check_needs("the RMM cases of vramkit-bench" vramkit_rmm)
  if(can_build)
    message(STATUS "vramkit: benchmarks include RMM, from ${VRAMKIT_RMM_DIR}")
    # Apart, since RMM brings a newer CCCL than the toolkit's.
    add_separate_cases(rmm vramkit_rmm CUDA::cudart_static)
    set_target_properties(vramkit_bench_rmm PROPERTIES CXX_STANDARD 20 CXX_SCAN_FOR_MODULES OFF)
    target_compile_definitions(vramkit-bench PRIVATE VRAMKIT_BENCH_HAS_RMM)
  endif()
endif()
