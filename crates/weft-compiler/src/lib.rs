//! Graph passes, the loop form of a kernel, and the generic schedules.
