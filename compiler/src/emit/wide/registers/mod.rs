//! Gives out registers as instructions ask for them.
//!
//! When none is free, the value whose next use is farthest goes to the stack.

mod loops;

use iced_x86::{Code as X, Register as R};

use super::Emitter;
use super::assembler::{Memory, Operand, asm};
use super::frame::{FIRST_SLOT, GENERAL};
use super::lifetimes::{Class, Life, Lifetimes, Loop, Value};
use crate::vector::{Constant, Format, Ty};

#[derive(Clone, Copy, Default)]
struct Place {
    /// An index into its class's file.
    register: Option<usize>,
    /// Its memory is missing or older than its register.
    is_dirty: bool,
    slot: Option<usize>,
}

struct File {
    names: Vec<R>,
    holders: Vec<Option<Value>>,
    /// The registers that the current instruction uses, one bit each.
    locked: u32,
    ever_used: u32,
    free_slots: Vec<usize>,
}

/// Where a loop's values are whenever a round starts.
struct Entry {
    start: usize,
    label: usize,
    held: Vec<(Value, Place)>,
}

pub struct Registers {
    files: [File; 3],
    places: Vec<Place>,
    open: Vec<Entry>,
    pub frame_bytes: usize,
}

impl Registers {
    pub fn new(lifetimes: &Lifetimes, format: Format) -> Self {
        let numbered = |first: R, count: u32| (0..count).map(|index| first + index).collect();
        let vectors =
            if format.is_avx512() { numbered(R::ZMM0, 32) } else { numbered(R::YMM0, 16) };
        let file = |names: Vec<R>| File {
            holders: vec![None; names.len()],
            names,
            locked: 0,
            ever_used: 0,
            free_slots: Vec::new(),
        };
        let mut this = Self {
            files: [vectors, numbered(R::K1, 7), GENERAL.into()].map(file),
            places: vec![Place::default(); lifetimes.lives.len()],
            open: Vec::new(),
            frame_bytes: FIRST_SLOT,
        };
        this.files[Class::Address as usize].holders[0] = Some(lifetimes.arguments);
        this.places[lifetimes.arguments.index()] =
            Place { register: Some(0), is_dirty: true, slot: None };
        this
    }

    pub fn general_used(&self) -> impl DoubleEndedIterator<Item = R> + use<> {
        let used = self.files[Class::Address as usize].ever_used;
        (0..GENERAL.len()).filter(move |index| used >> index & 1 == 1).map(|index| GENERAL[index])
    }
}

impl<'a> Emitter<'a> {
    fn life(&self, value: Value) -> &'a Life {
        &self.lifetimes.lives[value.index()]
    }

    fn file(&mut self, class: Class) -> &mut File {
        &mut self.registers.files[class as usize]
    }

    fn place(&mut self, value: Value) -> &mut Place {
        &mut self.registers.places[value.index()]
    }

    pub(super) fn is_in_register(&self, value: impl Into<Value>) -> bool {
        self.registers.places[value.into().index()].register.is_some()
    }

    /// Whether this instruction may destroy the register that `value` is in.
    pub(super) fn is_spent(&self, value: impl Into<Value>) -> bool {
        let value = value.into();
        self.is_in_register(value) && self.life(value).dies == self.position
    }

    /// The value in a register, which stays put until the instruction ends.
    pub(super) fn read(&mut self, value: impl Into<Value>) -> R {
        let value = value.into();
        let class = self.life(value).class;
        if let Some(index) = self.place(value).register {
            return self.lock(class, index);
        }
        let from = self.memory_of(value);
        let index = self.vacate(class);
        let register = self.lock(class, index);
        self.copy(class, register, from.into());
        if self.life(value).folded.is_none() {
            self.bind(value, index);
        }
        register
    }

    /// The value wherever it is.
    pub(super) fn source(&mut self, value: impl Into<Value>) -> Operand {
        let value = value.into();
        if self.is_in_register(value) {
            self.read(value).into()
        } else {
            self.memory_of(value).into()
        }
    }

    /// The register for a result. It may be that of an operand that is not needed afterwards.
    pub(super) fn write(&mut self, value: impl Into<Value>) -> R {
        let value = value.into();
        let class = self.life(value).class;
        let mut used = self.lifetimes.uses[self.position].iter().map(|&(used, _)| used);
        if !self.is_in_register(value)
            && let Some(spent) =
                used.find(|&used| self.life(used).class == class && self.is_spent(used))
        {
            self.hand_over(spent, value);
        }
        self.write_apart(value)
    }

    /// The register for a result, which is no other operand's.
    pub(super) fn write_apart(&mut self, value: impl Into<Value>) -> R {
        let value = value.into();
        let class = self.life(value).class;
        let index = self.place(value).register.unwrap_or_else(|| self.vacate(class));
        self.bind(value, index);
        self.place(value).is_dirty = true;
        self.lock(class, index)
    }

    /// The register for the result `dst`, holding `initial`. The other operands are already read,
    /// and none of them is `dst`.
    pub(super) fn write_over(&mut self, dst: impl Into<Value>, initial: impl Into<Value>) -> R {
        let (dst, initial) = (dst.into(), initial.into());
        if dst == initial {
            self.read(dst);
        } else if self.is_spent(initial) && !self.is_in_register(dst) {
            self.hand_over(initial, dst);
        } else {
            let (from, to) = (self.source(initial), self.write_apart(dst));
            self.copy(self.life(dst).class, to, from);
        }
        self.write_apart(dst)
    }

    /// The memory of a value that is in no register, for an instruction to change it there.
    pub(super) fn update_in_memory(&mut self, value: Value) -> Option<Memory> {
        (!self.is_in_register(value)).then(|| self.memory_of(value))
    }

    /// A register for this instruction alone.
    pub(super) fn temporary(&mut self, class: Class) -> R {
        let index = self.vacate(class);
        self.lock(class, index)
    }

    pub(super) fn end_instruction(&mut self) {
        self.registers.files.iter_mut().for_each(|file| file.locked = 0);
        for &(value, _) in &self.lifetimes.uses[self.position] {
            if self.life(value).dies == self.position {
                self.release(value);
            }
        }
    }

    fn lock(&mut self, class: Class, index: usize) -> R {
        let file = self.file(class);
        file.locked |= 1 << index;
        file.ever_used |= 1 << index;
        file.names[index]
    }

    fn bind(&mut self, value: Value, index: usize) {
        self.file(self.life(value).class).holders[index] = Some(value);
        self.place(value).register = Some(index);
    }

    fn hand_over(&mut self, from: Value, to: Value) {
        if let Some(index) = self.place(from).register.take() {
            self.bind(to, index);
        }
    }

    fn release(&mut self, value: Value) {
        let Place { register, slot, .. } = std::mem::take(self.place(value));
        let file = self.file(self.life(value).class);
        register.into_iter().for_each(|index| file.holders[index] = None);
        file.free_slots.extend(slot);
    }

    /// A register that holds nothing, and that this instruction does not use.
    fn vacate(&mut self, class: Class) -> usize {
        let file = &self.registers.files[class as usize];
        let unlocked = || (0..file.names.len()).filter(|index| file.locked >> index & 1 == 0);
        if let Some(free) = unlocked().find(|&index| file.holders[index].is_none()) {
            return free;
        }
        let distance = |&index: &usize| file.holders[index].map(|value| self.next_use(value));
        let index = unlocked().max_by_key(distance).expect("no instruction uses every register");
        self.evict(class, index);
        index
    }

    fn next_use(&self, value: Value) -> usize {
        let uses = &self.life(value).uses;
        let from = |first: usize| {
            uses.get(uses.partition_point(|&at| (at as usize) < first)).map(|&at| at as usize)
        };
        let next = from(self.position).unwrap_or(usize::MAX);
        let Some(entry) = self.registers.open.last() else { return next };
        let Loop { start, end, .. } = self.lifetimes.loops[&entry.start];
        match from(start).filter(|&first| first <= end && self.life(value).born <= start) {
            _ if next <= end => next,
            Some(first) => end + first - start,
            None => next.saturating_add(end),
        }
    }

    fn evict(&mut self, class: Class, index: usize) {
        let Some(value) = self.file(class).holders[index].take() else { return };
        self.place(value).register = None;
        if std::mem::take(&mut self.place(value).is_dirty) {
            let (to, from) = (self.memory_of(value), self.file(class).names[index]);
            let code = match class {
                Class::Vector => {
                    self.either(X::VEX_Vmovups_ymmm256_ymm, X::EVEX_Vmovups_zmmm512_k1z_zmm)
                }
                Class::Mask => X::VEX_Kmovw_m16_kr,
                Class::Address => X::Mov_rm64_r64,
            };
            asm!(self, code, to, from);
        }
    }

    pub(super) fn copy(&mut self, class: Class, to: R, from: Operand) {
        match (class, from) {
            _ if from == to.into() => {}
            (Class::Vector, Operand::Memory(element)) if element.is_broadcast => {
                self.broadcast_element(to, Memory { is_broadcast: false, ..element });
            }
            (Class::Vector, _) => {
                asm!(
                    self,
                    self.either(X::VEX_Vmovups_ymm_ymmm256, X::EVEX_Vmovups_zmm_k1z_zmmm512),
                    to,
                    from
                );
            }
            (Class::Mask, _) => asm!(self, X::VEX_Kmovw_kr_km16, to, from),
            (Class::Address, _) => asm!(self, X::Mov_r64_rm64, to, from),
        }
    }

    fn memory_of(&mut self, value: Value) -> Memory {
        let Life { class, ref constant, folded, .. } = *self.life(value);
        if let Some((from, is_broadcast)) = folded {
            return Memory { is_broadcast, ..self.memory(from) };
        }
        if let Some((ty, constant)) = constant {
            return self.constant(class, *ty, constant);
        }
        let known = self.place(value).slot;
        let slot = known.or_else(|| self.file(class).free_slots.pop()).unwrap_or_else(|| {
            let bytes = if class == Class::Vector { self.lanes * self.lane_bytes } else { 8 };
            let slot = self.registers.frame_bytes.next_multiple_of(bytes);
            self.registers.frame_bytes = slot + bytes;
            slot
        });
        self.place(value).slot = Some(slot);
        Memory::at(R::RSP, slot as i64)
    }

    fn constant(&mut self, class: Class, ty: Ty, constant: &Constant) -> Memory {
        if class == Class::Mask {
            let bits =
                (0..self.lanes).fold(0, |bits, lane| bits | (constant.lane(lane) as u16) << lane);
            return self.out.constant(bits.to_le_bytes().into());
        }
        let is_broadcast = self.is_avx512 && matches!(constant, Constant::Splat(_));
        let bytes =
            constant.to_bytes(ty, if is_broadcast { 1 } else { self.lanes }, self.lane_bytes);
        Memory { is_broadcast, ..self.out.constant(bytes) }
    }
}
