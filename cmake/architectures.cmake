# Which GPUs to compile for. It sets `machine_code` and `ptx`, two lists of numbers as in 90 for sm_90.

# Machine code for sm_80 also runs on 8.6 and 8.9, and its PTX on every later GPU.
set(all_architectures 75-real 80 90-real)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)
  list(PREPEND all_architectures 70-real)
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known_architectures)
string(REGEX MATCHALL "[0-9]+" known_architectures "${known_architectures}")

if(architectures MATCHES "^(native)?$")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+[.][0-9]" present "${present}")
  list(TRANSFORM present REPLACE "[.]" "")
  set(architectures "")
  foreach(gpu IN LISTS present)
    if(gpu IN_LIST known_architectures)
      list(APPEND architectures ${gpu})
    elseif(gpu GREATER 90)  # It is newer than the toolkit.
      list(APPEND architectures 80-virtual)
    endif()
  endforeach()
  if(failed OR NOT architectures)
    set(architectures all)
  endif()
endif()
if(architectures MATCHES "^all(-major)?$")
  set(architectures ${all_architectures})
endif()

set(machine_code "")
set(ptx "")
foreach(entry IN LISTS architectures)
  if(NOT entry MATCHES "^([0-9]+)[af]?(-real|-virtual)?$" OR CMAKE_MATCH_1 LESS 70
     OR NOT CMAKE_MATCH_1 IN_LIST known_architectures)
    list(FILTER known_architectures EXCLUDE REGEX "^[56].$")
    list(SORT known_architectures COMPARE NATURAL)
    list(JOIN known_architectures ", " known_architectures)
    message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES has '${entry}'. With this compiler it takes "
                        "native, all, or a list of: ${known_architectures}")
  endif()
  if(NOT "${CMAKE_MATCH_2}" STREQUAL "-virtual")
    list(APPEND machine_code ${CMAKE_MATCH_1})
  endif()
  if(NOT "${CMAKE_MATCH_2}" STREQUAL "-real")
    list(APPEND ptx ${CMAKE_MATCH_1})
  endif()
endforeach()
list(REMOVE_DUPLICATES machine_code)
list(REMOVE_DUPLICATES ptx)
message(STATUS "Tilewright's CUDA architectures: ${architectures}")
