# The project's shape: its layers, and the interface that it has promised to keep.

find_package(Python3 REQUIRED COMPONENTS Interpreter)

get_property(exports GLOBAL PROPERTY SLEY_EXPORTS)
list(JOIN exports "\n" exports)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/exports.txt CONTENT "${exports}\n")
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/objects.txt CONTENT
     "$<JOIN:$<FILTER:$<TARGET_PROPERTY:sley,SOURCES>,INCLUDE,\\.o$>,\n>\n")

add_test(NAME structure COMMAND Python3::Interpreter -B -m pytest -q -rs -p no:cacheprovider
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(structure PROPERTIES LABELS plain TIMEOUT 600
                     ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
