//! Gives out registers as instructions ask for them.
//!
//! When none is free, the value whose next use is farthest goes to the stack. A loop starts with
//! its most used values in registers, as many as its own leave room for, and ends by restoring that
//! state.

use std::cmp::Reverse;

use iced_x86::{Code as X, Register as R};
use rustc_hash::FxHashMap;

use super::Emitter;
use super::assembler::{Memory, Operand, asm};
use super::frame::{FIRST_SLOT, GENERAL};
use super::lifetimes::{Class, Life, Lifetimes, Loop, Value};
use crate::vector::{Constant, Format, Ty};

/// How much more a use counts for each further loop round it.
const LOOP_WEIGHT: u64 = 8;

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
pub struct Entry {
    start: usize,
    pub label: usize,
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

    /// Chooses what the loop that starts here keeps in registers, and puts it there.
    pub(super) fn enter(&mut self, body: &Loop) {
        self.registers.files.iter_mut().for_each(|file| file.locked = 0);
        let (outer, pressure) = self.survey(body);
        let mut held = Vec::new();
        for class in Class::ALL {
            let present = self.file(class).holders.clone();
            let used = outer.iter().filter(|(value, _)| self.life(**value).class == class);
            let mut wanted: Vec<_> =
                used.map(|(&value, &(weight, _))| (Reverse(weight), value)).collect();
            let idle = present.iter().flatten().filter(|value| !outer.contains_key(value));
            wanted.extend(idle.map(|&value| (Reverse(0), value)));
            wanted.sort_unstable();
            let room = present.len().saturating_sub(pressure[class as usize]);
            // What stays in memory needs a register to pass through.
            let overflows = wanted.get(room).is_some_and(|(weight, _)| weight.0 > 0);
            wanted.truncate(room.saturating_sub(overflows.into()));
            for (index, holder) in present.into_iter().enumerate() {
                if wanted.iter().all(|&(_, value)| Some(value) != holder) {
                    self.evict(class, index);
                }
            }
            for (_, value) in wanted {
                self.read(value);
                self.place(value).is_dirty |=
                    outer.get(&value).is_some_and(|&(_, is_written)| is_written);
                held.push((value, *self.place(value)));
            }
        }
        if body.is_innermost {
            self.out.align(32);
        }
        self.registers.open.push(Entry { start: body.start, label: self.out.here(), held });
    }

    /// The earlier values that a loop uses, each with its weight and whether the loop writes it, and
    /// for each class the most of the loop's own values that are alive at once.
    fn survey(&self, body: &Loop) -> (FxHashMap<Value, (u64, bool)>, [usize; 3]) {
        let mut outer: FxHashMap<Value, (u64, bool)> = FxHashMap::default();
        let mut changes = vec![[0isize; 3]; body.end - body.start + 2];
        let mut inner_ends = Vec::new();
        for position in body.start + 1..=body.end {
            for &(value, is_written) in &self.lifetimes.uses[position] {
                let Life { class, born, dies, .. } = *self.life(value);
                if born <= body.start {
                    let entry = outer.entry(value).or_default();
                    *entry = (
                        entry.0 + LOOP_WEIGHT.pow(inner_ends.len().min(8) as u32),
                        entry.1 || is_written,
                    );
                } else if born == position {
                    changes[born - body.start][class as usize] += 1;
                    changes[dies.clamp(born + 1, body.end + 1) - body.start][class as usize] -= 1;
                }
            }
            inner_ends.pop_if(|end| *end == position);
            inner_ends.extend(self.lifetimes.loops.get(&position).map(|inner| inner.end));
        }
        let most = |class: usize| {
            let alive = changes.iter().scan(0, |alive, change| {
                *alive += change[class];
                Some(*alive)
            });
            alive.max().unwrap_or(0) as usize
        };
        (outer, [0, 1, 2].map(most))
    }

    /// Puts every value back where the round found it. Gives the loop and the start of its code.
    pub(super) fn end_round(&mut self) -> (&'a Loop, usize) {
        let Entry { start, label, held } = self.registers.open.pop().expect("a loop is open");
        for class in Class::ALL {
            for (index, holder) in self.file(class).holders.clone().into_iter().enumerate() {
                if !held
                    .iter()
                    .any(|&(value, place)| Some(value) == holder && place.register == Some(index))
                {
                    self.evict(class, index);
                }
            }
        }
        for (value, place) in held {
            if let (false, Some(index)) = (self.is_in_register(value), place.register) {
                let (class, from) = (self.life(value).class, self.memory_of(value));
                let to = self.file(class).names[index];
                self.copy(class, to, from.into());
                self.bind(value, index);
            }
            self.place(value).is_dirty = place.is_dirty;
        }
        (&self.lifetimes.loops[&start], label)
    }

    /// Frees what only the loop that has just ended kept alive.
    pub(super) fn leave(&mut self, body: &Loop) {
        for &(value, _) in self.lifetimes.uses[body.start..body.end].iter().flatten() {
            if self.life(value).dies == body.end {
                self.release(value);
            }
        }
    }
}
