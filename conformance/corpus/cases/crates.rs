//! Popular crates, with their default features.

use crate::inputs::{real, spread};
use glam::{Mat4, Quat, Vec3, Vec3A, Vec4};
use nalgebra::{Matrix3, Vector3};
use num_complex::Complex;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use sha2::Digest;

fn reals<const N: usize>(a: u64, b: u64) -> [f32; N] {
    spread::<N>(a, b & !31).map(|it| real(it.into()))
}

fn matrix(a: u64, b: u64) -> Matrix3<f64> {
    Matrix3::from_iterator(reals::<9>(a, b).map(f64::from))
}

cases! {
    super::compare;
    glam_vectors(a, b) {
        let (x, y) = (Vec3A::from(reals(a, b)), Vec3A::from(reals(b, a)));
        (x.cross(y).normalize_or_zero().to_array(), x.dot(y), x.min(y).abs().max_element())
    }
    glam_masks_and_rounding(a, b) {
        let (x, y) = (Vec4::from(reals(a, b)), Vec4::from(reals(b, a)));
        (x.cmplt(y).bitmask(), Vec4::select(x.cmpge(y), x.floor(), y.round()).to_array(), (x % y).to_array())
    }
    glam_matrices(a, b) { (Mat4::from_cols_array(&reals(a, b)).inverse() * Vec4::from(reals(b, a))).to_array() }
    glam_rotations(a, b) { (Quat::from_array(reals(a, b)).normalize() * Vec3::from(reals(b, a))).to_array() }
    nalgebra_products(a, b) { <[f64; 3]>::from(matrix(a, b) * matrix(b, a).transpose() * Vector3::new(1.0, 2.0, 3.0)) }
    nalgebra_inverse(a, b) { matrix(a, b).try_inverse().map(|it| (it.determinant(), it.norm())) }
    nalgebra_solve(a, b) { matrix(a, b).lu().solve(&Vector3::new(1.0, 0.0, -1.0)).map(<[f64; 3]>::from) }
    complex_numbers(a, b) {
        let [x, y] = [reals(a, b), reals(b, a)].map(|[re, im]| Complex::new(re, im));
        let z = (x * y + x.conj()).powu(3) / y;
        (z.re, z.im, z.norm_sqr())
    }
    xoshiro(a, b) {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(a);
        let mut bytes = [0_u8; 13];
        random.fill_bytes(&mut bytes[..b as usize % 14]);
        random.jump();
        (bytes, random.next_u64())
    }
    sha256(a, b) { <[u8; 32]>::from(sha2::Sha256::digest(&[a as u8; 150][..b as usize % 150])) }
    sha512(a, b) { <[u8; 64]>::from(sha2::Sha512::new().chain_update(a.to_le_bytes()).chain_update(b.to_be_bytes()).finalize()) }
    cpu_features(a, _) {
        #[cfg(target_arch = "x86_64")]
        if std::is_x86_feature_detected!("bmi2") {
            // SAFETY: the CPU has the instruction.
            return unsafe { std::arch::x86_64::_pext_u64(a, 0xff00) };
        }
        a >> 8 & 0xff
    }
}
