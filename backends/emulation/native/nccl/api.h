// The wheel's nccl.h, without the headers of CUDA's small floats, which need the full toolkit.
#pragma once

#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
#define __CUDA_FP8_H__
#include <nccl.h>
