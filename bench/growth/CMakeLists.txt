vramkit_add_program(vramkit-growth-bench SOURCES main.cu LINKS vramkit::compiled CLI11::CLI11)
