# A user of the C library need not enable C++.
cmake_minimum_required(VERSION 3.25)
project(c_only LANGUAGES C)
find_package(vramkit REQUIRED)
