# A release satisfies a request for its own version, or for an older one with the same major version.

set(PACKAGE_VERSION "@VERSION@")
string(REGEX MATCH "^[0-9]+" _offramp_major "${PACKAGE_VERSION}")

if(PACKAGE_VERSION VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION AND PACKAGE_FIND_VERSION_MAJOR EQUAL _offramp_major)
    set(PACKAGE_VERSION_COMPATIBLE TRUE)
    if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
        set(PACKAGE_VERSION_EXACT TRUE)
    endif()
endif()
