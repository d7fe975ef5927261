//! A GPU's approximate instructions. They take subnormal operands and results as zero.

unsafe extern "C" {
    #[link_name = "crosslane.approximate.ex2"]
    pub safe fn exp2(x: f32) -> f32;
    #[link_name = "crosslane.approximate.lg2"]
    pub safe fn log2(x: f32) -> f32;
    #[link_name = "crosslane.approximate.sin"]
    pub safe fn sin(x: f32) -> f32;
    #[link_name = "crosslane.approximate.cos"]
    pub safe fn cos(x: f32) -> f32;
    #[link_name = "crosslane.approximate.rsqrt"]
    pub safe fn rsqrt(x: f32) -> f32;
}
