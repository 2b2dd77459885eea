//! The math that kernels leave to the runtime, because it is rare and its code is long.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum LibraryFunction {
    Pow,
    Sin,
    Cos,
    Fmod,
}

/// The bytes from one of a call's three vectors to the next.
pub const LIBRARY_STRIDE: usize = 64;

macro_rules! with_convention {
    ($convention:literal) => {
        /// Generated code. It has no relocations, so it is handed the one function that it may call.
        pub type Kernel = unsafe extern $convention fn(args: *const usize, library: Library);

        /// `vectors` points at the result and then the two operands, whose elements are floats of
        /// `element_bytes`. It computes the lanes whose bit is set in `lanes`.
        pub type Library = unsafe extern $convention fn(
            vectors: *mut u8,
            lanes: u32,
            function: LibraryFunction,
            element_bytes: u32,
        );

        /// # Safety
        ///
        /// The arguments are as [`Library`] describes them.
        pub unsafe extern $convention fn library(
            vectors: *mut u8,
            lanes: u32,
            function: LibraryFunction,
            element_bytes: u32,
        ) {
            // SAFETY: passed on from the caller.
            unsafe { compute(vectors, lanes, function, element_bytes) }
        }
    };
}

// The wide emitter knows only System V's calling convention, so kernels have it on Windows too.
#[cfg(target_arch = "x86_64")]
with_convention!("sysv64");
#[cfg(not(target_arch = "x86_64"))]
with_convention!("C");

/// # Safety
///
/// The arguments are as [`Library`] describes them.
unsafe fn compute(vectors: *mut u8, lanes: u32, function: LibraryFunction, element_bytes: u32) {
    let evaluate = |x, y| match function {
        LibraryFunction::Pow => libm::pow(x, y),
        LibraryFunction::Sin => libm::sin(x),
        LibraryFunction::Cos => libm::cos(x),
        LibraryFunction::Fmod => libm::fmod(x, y),
    };
    for lane in (0..u32::BITS - lanes.leading_zeros()).filter(|lane| lanes >> lane & 1 == 1) {
        // SAFETY: the kernel passes three aligned vectors on its stack that have this lane.
        unsafe {
            let first = vectors.add((lane * element_bytes) as usize);
            let [result, x, y] = [0, 1, 2].map(|vector| first.add(vector * LIBRARY_STRIDE));
            if element_bytes == 8 {
                *result.cast() = evaluate(*x.cast(), *y.cast());
            } else {
                *result.cast() =
                    evaluate((*x.cast::<f32>()).into(), (*y.cast::<f32>()).into()) as f32;
            }
        }
    }
}
