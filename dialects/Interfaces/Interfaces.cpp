#include "distopt/Interfaces/Interfaces.h"

#include "distopt/Interfaces/Interfaces.cpp.inc"
