# The scripts are installed, and also built into the program.
set(scripts ${CMAKE_CURRENT_SOURCE_DIR}/shell)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts}/tensorheap.bash
             ${scripts}/_tensorheap)
file(READ ${scripts}/tensorheap.bash bash)
file(READ ${scripts}/_tensorheap zsh)
file(CONFIGURE OUTPUT generated/completion_scripts.hpp @ONLY CONTENT [[
#pragma once
inline constexpr const char* bash_script = R"script(@bash@)script";
inline constexpr const char* zsh_script = R"script(@zsh@)script";
]])
target_include_directories(tensorheap_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

install(FILES shell/tensorheap.bash RENAME tensorheap COMPONENT daemon
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
# Debian's zsh looks in one place under /usr, and in another under /usr/local.
foreach(folder vendor-completions site-functions)
  install(FILES shell/_tensorheap DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/${folder} COMPONENT daemon)
endforeach()
