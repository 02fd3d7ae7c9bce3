#pragma once

// The library hides every symbol that does not carry this mark.
#define TILEWRIGHT_API __attribute__((visibility("default")))
