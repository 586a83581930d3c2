add_executable(vramkit-kernel-bench main.cu)
target_link_libraries(vramkit-kernel-bench PRIVATE vramkit::vramkit vramkit_warnings CLI11::CLI11)
