# A project of its own, which finds an installed Sley. Name its prefix in CMAKE_PREFIX_PATH.
#
#     $ cmake -G Ninja -B build && cmake --build build && sley run -n 2 build/gmm
cmake_minimum_required(VERSION 3.21)
project(example C)
find_package(sley 0.1 REQUIRED)
add_executable(gmm gmm.c)
target_link_libraries(gmm PRIVATE sley::sley)
