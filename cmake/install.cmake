# Installs the library, its headers, and the package that find_package(tilewright) reads.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)

# Option structs grow, so a program's source outlives a minor version but its binary does not.
set_property(TARGET tilewright PROPERTY SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# The library loads only the system's libraries.
set_property(TARGET tilewright PROPERTY INSTALL_RPATH "")
install(TARGETS tilewright EXPORT tilewright)
install(DIRECTORY include/tilewright DESTINATION include)
install(FILES LICENSE TYPE DOC)

# A consumer needs no other package, so the exported target is the whole configuration.
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewrightConfig.cmake
        DESTINATION ${package_dir})
write_basic_package_version_file(tilewrightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tilewrightConfigVersion.cmake DESTINATION ${package_dir})
