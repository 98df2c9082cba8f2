# The manual and the examples. `make test-torch` runs those that need PyTorch.

find_package(Python3 REQUIRED COMPONENTS Interpreter)

function(docs_test name labels)
  add_test(NAME docs_${name}
           COMMAND Python3::Interpreter -B -m pytest -q -rs -p no:cacheprovider ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(docs_${name} PROPERTIES LABELS "${labels}" TIMEOUT 1200
                       ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
endfunction()

docs_test(pages plain test_pages.py)
docs_test(examples plain test_examples.py::test_example)
docs_test(commands "slow;plain" test_commands.py test_examples.py::test_with_cuda)
