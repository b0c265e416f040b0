// Converter::convert() as a shader. Each invocation writes whole words of the tensor.
#version 450

layout(local_size_x = 64) in;
// Y, U and V, or R, G and B. They can be the same buffer.
layout(binding = 0) readonly buffer First { uint first[]; };
layout(binding = 1) readonly buffer Second { uint second[]; };
layout(binding = 2) readonly buffer Third { uint third[]; };
layout(binding = 3) readonly buffer Table { uint table[]; };
layout(binding = 4) writeonly buffer Tensor { uint tensor[]; };

layout(push_constant) uniform Constants {
  vec4 matrix[3];
  // Offset, stride, step, and the shifts of x and y in a byte each.
  uvec4 components[3];
  uvec2 corner;
  uvec2 crop;
  uvec2 size;
  uint element_size;
  uint flags;
};
const uint channels_first = 1u;
const uint bgr = 2u;

uint byte_of(uint word, uint offset) { return bitfieldExtract(word, int(offset % 4u * 8u), 8); }

uint offset_of(uvec4 component, uint x, uint y) {
  return component.x + (y >> (component.w >> 8)) * component.y +
         (x >> (component.w & 255u)) * component.z;
}

// Where the table has the value of one of the tensor's elements.
uint look_up(uint element) {
  uint pixels = size.x * size.y;
  bool planar = (flags & channels_first) != 0u;
  uint channel = planar ? element / pixels : element % 3u;
  uint pixel = planar ? element % pixels : element / 3u;
  uvec2 place = uvec2(pixel % size.x, pixel / size.x);
  uvec2 from = corner + place * crop / size;
  uvec2 to = max(corner + (place + 1u) * crop / size, from + 1u);

  uvec3 sum = uvec3(0);
  for (uint y = from.y; y < to.y; ++y) {
    for (uint x = from.x; x < to.x; ++x) {
      uvec3 at = uvec3(offset_of(components[0], x, y), offset_of(components[1], x, y),
                       offset_of(components[2], x, y));
      sum += uvec3(byte_of(first[at.x / 4u], at.x), byte_of(second[at.y / 4u], at.y),
                   byte_of(third[at.z / 4u], at.z));
    }
  }
  vec4 mean = vec4(vec3(sum) / float((to.x - from.x) * (to.y - from.y)), 1.0);
  float value = dot(matrix[(flags & bgr) != 0u ? 2u - channel : channel], mean);
  return (channel * 256u + uint(clamp(value, 0.0, 255.0) + 0.5)) * element_size;
}

void main() {
  uint bytes = size.x * size.y * 3u * element_size;
  uint step = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
  for (uint index = gl_GlobalInvocationID.x; index * 4u < bytes; index += step) {
    uint word = 0u;
    for (uint at = index * 4u; at < min(index * 4u + 4u, bytes); at += element_size) {
      uint entry = look_up(at / element_size) + at % element_size;
      uint bits = min(element_size, 4u) * 8u;
      word |= bitfieldExtract(table[entry / 4u], int(entry % 4u * 8u), int(bits)) << (at % 4u * 8u);
    }
    tensor[index] = word;
  }
}
