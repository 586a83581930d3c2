vramkit_add_program(vramkit-kernel-bench SOURCES main.cu LINKS vramkit::compiled CLI11::CLI11)
