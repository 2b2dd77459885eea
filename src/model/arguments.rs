//! The data that a run is given.

use ndarray::{ArrayBase, ArrayRef, ArrayView, Axis, Dimension};

use super::Named;
use super::signature::each;
use crate::data::Rows;
use crate::{Data, Element, Tensor, View};

/// The value of one tensor: a number, a slice or a `Vec` (one axis), an ndarray array or view of
/// any layout, a [`View`], a [`Data`], or a batch's [`Rows`].
///
/// What is in row-major order is read in place. Anything else is first gathered into memory that
/// the model keeps.
pub trait Argument: sealed::Argument {}

/// The values of a step's arguments: one [`Argument`] or a tuple of them, as the step has.
///
/// A step that takes a `Vec<Tensor>` is given `&[View]`. A loaded program is given
/// `&[(&str, View)]` or `()`, and an input that is left out has its initial value.
pub trait Arguments<A>: sealed::Arguments<A> {}

/// The most arguments that a step has, other than in a `Vec`.
pub(super) const MAX_ARGUMENTS: usize = 8;

pub(super) mod sealed {
    use crate::{Data, View};

    #[derive(Clone, Copy, Debug)]
    pub enum Feed<'a> {
        Positional(&'a [View<'a>]),
        Named(&'a [(&'a str, View<'a>)]),
    }

    pub trait Argument {
        fn view<'a>(&'a self, staging: &'a mut Data) -> View<'a>;
    }

    pub trait Arguments<A> {
        fn feed<T>(&self, staging: &mut [Data], run: impl FnOnce(Feed<'_>) -> T) -> T;
    }
}
use sealed::Feed;

macro_rules! argument {
    ($([$($generics:tt)*] $ty:ty, |$value:ident, $staging:pat_param| $view:expr;)*) => {$(
        impl<$($generics)*> Argument for $ty {}

        impl<$($generics)*> sealed::Argument for $ty {
            fn view<'a>(&'a self, $staging: &'a mut Data) -> View<'a> {
                let $value = self;
                $view
            }
        }
    )*};
}

argument! {
    [] f32, |number, _| View::new(std::slice::from_ref(number), &[]);
    [] f64, |number, _| View::new(std::slice::from_ref(number), &[]);
    [] i64, |number, _| View::new(std::slice::from_ref(number), &[]);
    [] bool, |number, _| View::new(std::slice::from_ref(number), &[]);
    [] View<'_>, |view, _| *view;
    [] &Data, |data, _| Data::view(data);
    [T: Element] &[T], |slice, staging| vector(slice, staging);
    [T: Element] &Vec<T>, |slice, staging| vector(slice, staging);
    [T: Element, const N: usize] &[T; N], |slice, staging| vector(*slice, staging);
    [T: Element, D: Dimension] ArrayView<'_, T, D>, |values, staging| array(values, staging);
    [T: Element, D: Dimension] &ArrayRef<T, D>, |values, staging| array(values, staging);
    [T: Element, S: ndarray::Data<Elem = T>, D: Dimension] &ArrayBase<S, D>,
        |values, staging| array(values, staging);
    [T: Element] Rows<'_, T>, |rows, staging| gather(rows, staging);
}

fn vector<'a, T: Element>(elements: &'a [T], staging: &'a mut Data) -> View<'a> {
    View::new(elements, staging.hold_length(elements.len()))
}

fn array<'a, T: Element, D: Dimension>(
    array: &'a ArrayRef<T, D>,
    staging: &'a mut Data,
) -> View<'a> {
    if let Some(elements) = array.as_slice() {
        return View::new(elements, array.shape());
    }
    copy(array, staging.reset(T::DTYPE, array.shape().iter().copied()));
    staging.view()
}

fn gather<'a, T: Element>(rows: &Rows<'_, T>, staging: &'a mut Data) -> View<'a> {
    let row_shape = rows.array.shape()[1..].iter().copied();
    let row_bytes = row_shape.clone().product::<usize>() * size_of::<T>();
    let bytes = staging.reset(T::DTYPE, [rows.indices.len()].into_iter().chain(row_shape));
    for (place, &index) in bytes.chunks_exact_mut(row_bytes.max(1)).zip(rows.indices) {
        match rows.array.as_slice().map(bytemuck::cast_slice::<T, u8>) {
            Some(all) => place.copy_from_slice(&all[index * row_bytes..][..row_bytes]),
            None => copy(&rows.array.index_axis(Axis(0), index), place),
        }
    }
    staging.view()
}

fn copy<T: Element, D: Dimension>(array: &ArrayRef<T, D>, bytes: &mut [u8]) {
    let mut places = bytes.chunks_exact_mut(size_of::<T>());
    array.iter().for_each(|element| {
        let place = places.next().expect("there is a place for each element");
        place.copy_from_slice(bytemuck::bytes_of(element));
    });
}

macro_rules! arguments {
    ($(
        [$($generics:tt)*] $ty:ty => $signature:ty, |$values:pat_param, $staging:pat_param| $feed:expr;
    )*) => {$(
        impl<$($generics)*> Arguments<$signature> for $ty {}

        impl<$($generics)*> sealed::Arguments<$signature> for $ty {
            fn feed<R>(&self, staging: &mut [Data], run: impl FnOnce(Feed<'_>) -> R) -> R {
                let ($values, $staging) = (self, &mut staging.iter_mut());
                run($feed)
            }
        }
    )*};
}

arguments! {
    [] () => (), |_, _| Feed::Positional(&[]);
    [T: Argument] T => (Tensor,), |one, staging| Feed::Positional(&[one.view(next(staging))]);
    [] &[View<'_>] => Vec<Tensor>, |all, _| Feed::Positional(all);
    [] &Vec<View<'_>> => Vec<Tensor>, |all, _| Feed::Positional(all);
    [const N: usize] &[View<'_>; N] => Vec<Tensor>, |all, _| Feed::Positional(*all);
    [] () => Named, |_, _| Feed::Named(&[]);
    [] &[(&str, View<'_>)] => Named, |all, _| Feed::Named(all);
    [] &Vec<(&str, View<'_>)> => Named, |all, _| Feed::Named(all);
    [const N: usize] &[(&str, View<'_>); N] => Named, |all, _| Feed::Named(*all);
}

fn next<'a>(staging: &mut std::slice::IterMut<'a, Data>) -> &'a mut Data {
    staging.next().expect("a model keeps staging memory for the longest tuple")
}

macro_rules! tuples {
    ($(($($ty:ident $index:tt),+))*) => {$(
        arguments! {
            [$($ty: Argument),+] ($($ty,)+) => ($(each!($index, Tensor),)+),
                |all, staging| Feed::Positional(&[$(all.$index.view(next(staging))),+]);
        }
    )*};
}
for_tuples!(tuples);
