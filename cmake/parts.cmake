# The parts that a small system can leave out.

# tensorheap_part(NAME HELP) declares the setting TENSORHEAP_NAME. With AUTO the part is built if
# what it needs is found. With ON, the lack of that is an error.
function(tensorheap_part name help)
  set(TENSORHEAP_${name} AUTO CACHE STRING "${help}: AUTO, ON or OFF")
  set_property(CACHE TENSORHEAP_${name} PROPERTY STRINGS AUTO ON OFF)
endfunction()

# tensorheap_choose_part(RESULT NAME NEEDS VARIABLE...) sets RESULT to whether the part is built.
# What it needs is there if every VARIABLE is true. NEEDS says it in words.
function(tensorheap_choose_part result name needs)
  string(TOUPPER "${TENSORHEAP_${name}}" wanted)
  set(${result} FALSE PARENT_SCOPE)
  if(NOT wanted)
    return()
  endif()
  foreach(variable IN LISTS ARGN)
    if(NOT ${variable} AND wanted STREQUAL AUTO)
      message(STATUS "Leaving out TENSORHEAP_${name}: it needs ${needs}")
      return()
    elseif(NOT ${variable})
      message(FATAL_ERROR "TENSORHEAP_${name} is ${wanted}, and needs ${needs}")
    endif()
  endforeach()
  set(${result} TRUE PARENT_SCOPE)
endfunction()

tensorheap_part(PLANNER "The planner and arenas, in libtensorheap-arena")
tensorheap_part(PLAN "The program tensorheap-plan, which `tensorheap plan` runs")
tensorheap_part(CSV "Reading the planner's CSV files")
tensorheap_part(SYSTEMD "Running as a service of systemd")
tensorheap_part(DRM "The heaps drm:cardN")
tensorheap_part(VULKAN "The heaps vulkan:N, and the Vulkan adapter")
tensorheap_part(CAPTURE "The command `tensorheap capture`")

# A build of the client alone has no programs, unless this one is asked for.
string(TOUPPER "${TENSORHEAP_PLAN}" plan_wanted)
if(plan_wanted STREQUAL AUTO AND NOT TENSORHEAP_DAEMON)
  set(TENSORHEAP_PLAN OFF)
endif()
