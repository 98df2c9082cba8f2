# The package without PyTorch, run from the build tree. `make test-torch` runs the rest.

find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_test(NAME python COMMAND Python3::Interpreter -B -m pytest -q -p no:cacheprovider core
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python PROPERTIES LABELS plain TIMEOUT 600
                     ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;OPENBLAS_NUM_THREADS=1")
