//! Reads where a tensor's elements are, through DLPack's C exchange interface. That takes a few
//! nanoseconds, where asking through Python takes half a microsecond.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use graphc_ir::DType;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};

use crate::error::raise;

const MAJOR_VERSION: u32 = 1;
const CPU: i32 = 1;

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct Element {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// `DLTensor`.
#[repr(C)]
struct Raw {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    element: Element,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut pyo3::ffi::PyObject, *mut Raw) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    earlier: *const c_void,
    managed_tensor_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

/// What a tensor is at this moment. It must not be kept across a call into Python.
pub struct Tensor<'a> {
    pub address: usize,
    pub shape: &'a [i64],
    strides: &'a [i64],
    element: Element,
    device: i32,
}

/// All that a traced step may have relied on, of one tensor.
pub struct Form {
    shape: Vec<i64>,
    strides: Vec<i64>,
    element: Element,
    device: i32,
}

impl<'a> Tensor<'a> {
    /// `None` unless it is a torch tensor with strides and memory of its own.
    pub fn of(object: &'a Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let (class, describe) = interface(object.py())?;
        // SAFETY: both are live types. Unlike `isinstance`, this is an answer that no class can fake.
        if unsafe { pyo3::ffi::PyType_IsSubtype(object.get_type_ptr(), class.as_ptr().cast()) } == 0
        {
            return Ok(None);
        }
        let mut raw = MaybeUninit::<Raw>::uninit();
        // SAFETY: the object has the type that published the function, and this thread is attached.
        if unsafe { describe(object.as_ptr(), raw.as_mut_ptr()) } != 0 {
            PyErr::take(object.py());
            return Ok(None);
        }
        // SAFETY: success means that it was filled.
        let raw = unsafe { raw.assume_init() };
        let axes = |start: *const i64| match raw.rank {
            0 => &[][..],
            // SAFETY: the tensor holds a size and a stride for each axis, and is borrowed.
            rank => unsafe { std::slice::from_raw_parts(start, rank as usize) },
        };
        Ok(Some(Self {
            address: raw.data as usize + raw.byte_offset as usize,
            shape: axes(raw.shape),
            strides: axes(raw.strides),
            element: raw.element,
            device: raw.device[0],
        }))
    }

    pub fn form(&self) -> Form {
        let Self { shape, strides, element, device, .. } = *self;
        Form { shape: shape.into(), strides: strides.into(), element, device }
    }

    pub fn has_form(&self, form: &Form) -> bool {
        (self.element, self.device, self.shape) == (form.element, form.device, &form.shape)
            && (0..self.shape.len())
                .all(|axis| self.shape[axis] <= 1 || self.strides[axis] == form.strides[axis])
    }

    /// The type and the count of its elements, if kernels can use them where they are.
    pub fn dense(&self) -> Option<(DType, usize)> {
        let dtype = match (self.element.code, self.element.bits, self.element.lanes) {
            (0, 64, 1) => DType::I64,
            (2, 32, 1) => DType::F32,
            (2, 64, 1) => DType::F64,
            (6, 8, 1) => DType::Bool,
            _ => return None,
        };
        let (mut count, mut is_row_major) = (1, true);
        for (&size, &stride) in self.shape.iter().zip(self.strides).rev() {
            is_row_major &= size == 1 || stride == count;
            count *= size;
        }
        let is_usable =
            self.address != 0 && self.address.is_multiple_of(usize::from(self.element.bits / 8));
        (self.device == CPU && (count == 0 || is_row_major && is_usable))
            .then_some((dtype, count as usize))
    }
}

fn interface(py: Python<'_>) -> PyResult<&(Py<PyType>, Describe)> {
    static INTERFACE: PyOnceLock<(Py<PyType>, Describe)> = PyOnceLock::new();
    INTERFACE.get_or_try_init(py, || {
        let class = py.import("torch")?.getattr("Tensor")?.cast_into::<PyType>()?;
        let capsule = class.getattr("__dlpack_c_exchange_api__")?.cast_into::<PyCapsule>()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<Exchange>();
        // SAFETY: a capsule of this name points to a static table, which starts with its version
        // and has this layout in the version that is asked for.
        let describe = unsafe {
            let is_known = (*table.as_ptr()).version[0] == MAJOR_VERSION;
            is_known.then(|| (*table.as_ptr()).describe).flatten()
        };
        let describe = describe.ok_or_else(|| raise("this torch has another version of DLPack"))?;
        Ok((class.unbind(), describe))
    })
}
