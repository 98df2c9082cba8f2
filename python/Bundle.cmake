# Run last when a wheel is installed: copy in the libraries that libsley and the command need beyond
# the C runtime. They get names of their own, since a process may also load other versions of them.
# The modules in lib/sley are left to find UCX and CUDA on the system.

set(root $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})

# A wheel holds no symbolic links.
file(REAL_PATH ${root}/lib/libsley.so.0 library)
file(REMOVE ${root}/lib/libsley.so)
file(RENAME ${library} ${root}/lib/libsley.so.0)

set(binaries ${root}/lib/libsley.so.0 ${root}/bin/sley)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${binaries} RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|sley)\\.so")

# Debian's packages, at least, say where their licences are.
function(copy_licence file)
  file(REAL_PATH ${file} file)
  get_filename_component(name ${file} NAME)
  execute_process(COMMAND dpkg-query --search */${name} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(package AND EXISTS /usr/share/doc/${package}/copyright)
    file(MAKE_DIRECTORY ${root}/lib/licences)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${root}/lib/licences/${package})
  endif()
endfunction()

set(renames "")
foreach(file IN LISTS needed)
  get_filename_component(name ${file} NAME)
  string(REPLACE ".so" "-sley.so" own_name ${name})
  set(copy ${root}/lib/${own_name})
  file(COPY_FILE ${file} ${copy})
  copy_licence(${file})
  execute_process(COMMAND ${PATCHELF} --set-soname ${own_name} ${copy} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${PATCHELF} --set-rpath $ORIGIN ${copy} COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND renames --replace-needed ${name} ${own_name})
  list(APPEND binaries ${copy})
endforeach()
if(renames)
  execute_process(COMMAND ${PATCHELF} ${renames} ${binaries} COMMAND_ERROR_IS_FATAL ANY)
endif()
