# Read by ctest itself. It adds the tests of `program` that GTEST_FILTER lets through, in groups,
# since a process takes a second to start on a GPU.

cmake_policy(VERSION 3.25)

# The tests whose names match the regular expression `only`, and do not match `without`.
function(list_gtests result program only without)
  execute_process(COMMAND ${program} --gtest_list_tests OUTPUT_VARIABLE listing)
  string(REGEX MATCHALL "\n(  )?[^ \n]+" words "\n${listing}")
  set(names "")
  foreach(word IN LISTS words)
    if(word MATCHES "^\n  (.*)")
      list(APPEND names ${suite}${CMAKE_MATCH_1})
    else()
      string(STRIP ${word} suite)
    endif()
  endforeach()
  list(FILTER names INCLUDE REGEX "${only}")
  list(FILTER names EXCLUDE REGEX "${without}")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# add_group(<name> <tests> <command>...)
function(add_group name tests)
  list(JOIN tests : filter)
  add_test(${name} ${ARGN} --gtest_filter=${filter})
endfunction()

# add_shards(<prefix> <count> <tests> <command>...)
function(add_shards prefix count tests)
  set(shard 0)
  foreach(test IN LISTS tests)
    math(EXPR shard "${shard} % ${count} + 1")
    list(APPEND shard_${shard} ${test})
  endforeach()
  foreach(shard RANGE 1 ${count})
    if(shard_${shard})
      add_group(${prefix}.${shard} "${shard_${shard}}" ${ARGN})
    endif()
  endforeach()
endfunction()

# Tests of races and of memory need the GPU to themselves, so its groups take turns, and only the
# host's run beside them. A kernel that faults ends its process, so a group is the tests whose
# parameters start with one word: `wgmma` has `*/wgmma` and `*/wgmma_fp8`.
function(add_api_tests program)
  if(NOT EXISTS ${program})
    add_test(api ${program})  # Which fails, if it is asked for.
    return()
  endif()
  list_gtests(tests ${program} "/cpu" "^$")
  add_shards(api.cpu 4 "${tests}" ${program})

  list_gtests(tests ${program} "." "/cpu")
  foreach(test IN LISTS tests)
    set(word gpu)
    if(test MATCHES "/([a-z]+)")
      set(word ${CMAKE_MATCH_1})
    endif()
    list(APPEND words ${word})
    list(APPEND group_${word} ${test})
  endforeach()
  list(REMOVE_DUPLICATES words)
  foreach(word IN LISTS words)
    add_group(api.${word} "${group_${word}}" ${program})
    set_tests_properties(api.${word} PROPERTIES RESOURCE_LOCK gpu COST 1000)  # They start first.
  endforeach()
endfunction()
