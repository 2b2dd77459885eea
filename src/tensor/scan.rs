//! Loops that are compiled once, whatever their length.

use super::Tensor;
use crate::options::Scan;
use crate::trace::call_for;

/// Runs `body` once for each row of `xs`, and passes a carry from each round to the next.
///
/// `body` takes the carry and a row, and gives the next carry and an output. The result is the last
/// carry and the outputs, stacked along a new first axis. All three are [`Tensors`]: one, several in
/// a tuple, an array or a `Vec`, or `()` for none.
///
/// A Rust `for` loop is unrolled, so its time to compile grows with its length. `body` is traced and
/// compiled once. It may use any tensor or parameter from outside, draw random numbers and hold
/// other scans, and gradients of any order flow through all the rounds. It only computes: `backward`,
/// an optimizer's step and an assignment come after the scan.
///
/// ```
/// # use graphc::{Model, Tensor};
/// let mut model = Model::builder();
/// let smooth = model.step(|xs: Tensor| {
///     let first = xs.select(0, 0);
///     let (_last, means) = graphc::scan(first, xs, |mean, x| {
///         let mean = mean * 0.5 + x * 0.5;
///         (mean, mean)
///     });
///     means
/// });
/// let mut model = model.build()?;
/// assert_eq!(model.run(smooth, &[4.0_f32, 8.0, 2.0][..])?.as_slice::<f32>(), [4.0, 6.0, 4.0]);
/// # Ok::<(), graphc::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn scan<C: Tensors, X: Tensors, Y: Tensors>(
    carry: C,
    xs: X,
    body: impl FnOnce(C, X) -> (C, Y),
) -> (C, Y) {
    scan_with(carry, xs, Scan::new(), body)
}

/// [`scan`] with options: a length where there are no `xs`, a length that is a tensor, or the
/// rounds in reverse.
///
/// ```
/// # use graphc::{Tensor, options::Scan};
/// /// The square root, by twenty steps of Newton's method.
/// fn root(a: Tensor) -> Tensor {
///     graphc::scan_with(a, (), Scan::new().length(20), |x, ()| ((x + a / x) * 0.5, ())).0
/// }
/// ```
#[must_use]
#[track_caller]
pub fn scan_with<C: Tensors, X: Tensors, Y: Tensors>(
    carry: C,
    xs: X,
    options: Scan,
    body: impl FnOnce(C, X) -> (C, Y),
) -> (C, Y) {
    let (carry, xs) = start_scan(carry, xs, options);
    let (carry, ys) = body(carry, xs);
    end_scan(carry, ys)
}

#[track_caller]
pub fn start_scan<C: Tensors, X: Tensors>(carry: C, xs: X, options: Scan) -> (C, X) {
    call_on("scan", carry, xs, options)
}

#[track_caller]
pub fn end_scan<C: Tensors, Y: Tensors>(carry: C, ys: Y) -> (C, Y) {
    call_on("end_scan", carry, ys, Scan::new())
}

/// Calls something that takes two lists of tensors, and gives a tensor for each of those.
#[track_caller]
fn call_on<A: Tensors, B: Tensors>(name: &str, mut a: A, mut b: B, options: Scan) -> (A, B) {
    let (mut first, mut second) = (Vec::new(), Vec::new());
    a.visit(&mut |tensor| first.push(*tensor));
    b.visit(&mut |tensor| second.push(*tensor));
    let mut results =
        call_for(first.len() + second.len(), name, &[&first, &second], options.0).into_iter();
    let mut replace = |tensor: &mut Tensor| *tensor = results.next().unwrap_or(*tensor);
    a.visit(&mut replace);
    b.visit(&mut replace);
    (a, b)
}

/// What a [`scan`] carries, reads or gives: a [`Tensor`], `()`, or a tuple, an array, a `Vec` or an
/// `Option` of these.
pub trait Tensors: sealed::Tensors {}

impl<T: sealed::Tensors> Tensors for T {}

mod sealed {
    pub trait Tensors {
        fn visit(&mut self, each: &mut dyn FnMut(&mut super::Tensor));
    }
}

impl sealed::Tensors for Tensor {
    fn visit(&mut self, each: &mut dyn FnMut(&mut Tensor)) {
        each(self);
    }
}

impl sealed::Tensors for () {
    fn visit(&mut self, _: &mut dyn FnMut(&mut Tensor)) {}
}

macro_rules! collections {
    ($([$($generics:tt)*] $ty:ty;)*) => {$(
        impl<T: Tensors, $($generics)*> sealed::Tensors for $ty {
            fn visit(&mut self, each: &mut dyn FnMut(&mut Tensor)) {
                self.iter_mut().for_each(|item| item.visit(each));
            }
        }
    )*};
}
collections! {
    [const N: usize] [T; N];
    [] Vec<T>;
    [] Option<T>;
}

macro_rules! tuples {
    ($(($($ty:ident $index:tt),+))*) => {$(
        impl<$($ty: Tensors),+> sealed::Tensors for ($($ty,)+) {
            fn visit(&mut self, each: &mut dyn FnMut(&mut Tensor)) {
                $(self.$index.visit(each);)+
            }
        }
    )*};
}
for_tuples!(tuples);
