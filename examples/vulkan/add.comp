// Adds a number to each 32-bit integer.
#version 450

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Input { uint from[]; };
layout(binding = 1) writeonly buffer Output { uint to[]; };
layout(push_constant) uniform Constants { uint count; uint number; };

void main() {
  uint step = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
  for (uint index = gl_GlobalInvocationID.x; index < count; index += step) {
    to[index] = from[index] + number;
  }
}
