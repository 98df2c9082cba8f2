# A user's project, which the test copies out of the checkout.
cmake_minimum_required(VERSION 3.21)
project(consumer C)
find_package(sley 0.1 REQUIRED)
add_executable(gmm gmm.c)
target_link_libraries(gmm PRIVATE sley::sley)
