# The program writes its own manual pages, so a cross build has them only with an emulator.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_custom_command(OUTPUT man1/tensorheap.1 DEPENDS tensorheap_cli
                     COMMAND tensorheap_cli man --output man1)
  add_custom_target(tensorheap_man ALL DEPENDS man1/tensorheap.1)
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/man1 TYPE MAN COMPONENT daemon)
endif()
