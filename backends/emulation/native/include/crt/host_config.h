// Stands in for nvcc's check of the host compiler. See host_defines.h.
#pragma once
