find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_test(NAME install
         COMMAND Python3::Interpreter -B -m pytest -q -rs -p no:cacheprovider test_install.py
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(install PROPERTIES LABELS plain TIMEOUT 600
                     ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
