//! Where each value of a function is used, and which loads become part of their only reader.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::vector::{Areg, Constant, Function, Inst, Mem, Ty, Vreg};

graphc_ir::entity!(
    /// Whatever needs a register: the vectors under their own numbers, then addresses and the rest.
    Value, "x"
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Vector,
    /// A `k` register of AVX-512.
    Mask,
    Address,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Vector, Self::Mask, Self::Address];
}

pub struct Life {
    pub class: Class,
    pub constant: Option<(Ty, Constant)>,
    /// The memory that it stands for, and whether that is one element, if it is never loaded alone.
    pub folded: Option<(Mem, bool)>,
    /// The position that first writes it; 0 if it is there from the start.
    pub born: usize,
    /// The last position that needs it. That is a loop's end if later rounds of the loop do.
    pub dies: usize,
    /// Every position that reads or writes it, ascending.
    pub uses: SmallVec<[u32; 4]>,
}

pub struct Loop {
    pub start: usize,
    pub end: usize,
    /// `None` if it runs at most once.
    pub counter: Option<Value>,
    pub is_innermost: bool,
}

/// Positions count instructions from 1.
pub struct Lifetimes {
    pub lives: Vec<Life>,
    /// By the position of their start.
    pub loops: FxHashMap<usize, Loop>,
    /// For each position, what it uses and whether it writes that.
    pub uses: Vec<SmallVec<[(Value, bool); 4]>>,
    /// The address of the function's arguments.
    pub arguments: Value,
    first_address: usize,
    /// The masks of the first few lanes, by their count.
    tails: FxHashMap<usize, Value>,
}

impl Lifetimes {
    pub fn new(function: &Function) -> Self {
        let mask_class = if function.format.is_avx512() { Class::Mask } else { Class::Vector };
        let mut this = Self {
            lives: Vec::new(),
            loops: FxHashMap::default(),
            uses: vec![SmallVec::new()],
            arguments: Value::new(0),
            first_address: function.vectors.len(),
            tails: FxHashMap::default(),
        };
        for register in &function.vectors {
            let class = if register.ty == Ty::Mask { mask_class } else { Class::Vector };
            this.add(class, register.constant.clone().map(|constant| (register.ty, constant)));
        }
        (0..function.addresses).for_each(|_| _ = this.add(Class::Address, None));
        this.arguments = this.add(Class::Address, None);
        this.lives[this.arguments.index()].born = 0;
        this.fold_loads(function);

        let mut open: Vec<usize> = Vec::new();
        // For each use, the outermost loop round it that began after the value was made.
        let mut held = Vec::new();
        for (position, inst) in (1..).zip(&function.body) {
            let uses = this.uses_of(function, inst, position, &open, mask_class);
            for &(value, _) in &uses {
                let life = &mut this.lives[value.index()];
                life.born = life.born.min(position);
                life.dies = position;
                life.uses.push(position as u32);
                held.extend(
                    open.iter().find(|&&start| start > life.born).map(|&start| (value, start)),
                );
            }
            this.uses.push(uses);
            match inst {
                Inst::Loop { .. } | Inst::IfBelow { .. } => open.push(position),
                Inst::End => {
                    let start = open.pop().expect("a loop is open");
                    this.loops.entry(start).and_modify(|ended| ended.end = position);
                    if let Some(&outer) = open.last() {
                        this.loops.entry(outer).and_modify(|outer| outer.is_innermost = false);
                    }
                }
                _ => {}
            }
        }
        for (value, start) in held {
            let life = &mut this.lives[value.index()];
            life.dies = life.dies.max(this.loops[&start].end);
        }
        this
    }

    pub fn address(&self, register: Areg) -> Value {
        Value::new(self.first_address + register.index())
    }

    pub fn tail(&self, count: usize) -> Value {
        self.tails[&count]
    }

    pub fn is_folded(&self, register: Vreg) -> bool {
        self.lives[register.index()].folded.is_some()
    }

    fn add(&mut self, class: Class, constant: Option<(Ty, Constant)>) -> Value {
        let born = if constant.is_some() { 0 } else { usize::MAX };
        self.lives.push(Life {
            class,
            constant,
            folded: None,
            born,
            dies: 0,
            uses: SmallVec::new(),
        });
        Value::new(self.lives.len() - 1)
    }

    /// A load can wait for its only reader unless a store, a loop or its own pointer comes between.
    fn fold_loads(&mut self, function: &Function) {
        let (counts, format) = (function.counts(), function.format);
        let mut waiting: FxHashMap<Vreg, (Mem, bool)> = FxHashMap::default();
        for inst in &function.body {
            let can_wait = |dst: Vreg| {
                (counts.reads[dst.index()], counts.writes[dst.index()]) == (1, 1)
                    && function.ty(dst) != Ty::Mask
            };
            match *inst {
                Inst::Load { dst, from, count } if can_wait(dst) && count == format.lanes() => {
                    waiting.insert(dst, (from, false));
                }
                Inst::Broadcast { dst, from } if can_wait(dst) && format.is_avx512() => {
                    waiting.insert(dst, (from, true));
                }
                Inst::Compute { ref operands, .. } => {
                    operands
                        .iter()
                        .for_each(|read| self.lives[read.index()].folded = waiting.remove(read));
                }
                Inst::Loop { .. }
                | Inst::IfBelow { .. }
                | Inst::End
                | Inst::Store { .. }
                | Inst::Scatter { .. } => waiting.clear(),
                _ => waiting.retain(|_, (from, _)| Some(from.base) != inst.address_written()),
            }
        }
    }

    fn uses_of(
        &mut self,
        function: &Function,
        inst: &Inst,
        position: usize,
        open: &[usize],
        mask_class: Class,
    ) -> SmallVec<[(Value, bool); 4]> {
        let mut uses = SmallVec::new();
        if inst.vector_written().is_some_and(|dst| self.is_folded(dst)) {
            return uses;
        }
        inst.each_vector_read(|read| {
            let folded = self.lives[read.index()].folded;
            uses.push((folded.map_or(read.into(), |(from, _)| self.address(from.base)), false));
        });
        uses.extend(inst.addresses_read().into_iter().map(|read| (self.address(read), false)));
        uses.extend(inst.vector_written().map(|dst| (dst.into(), true)));
        uses.extend(inst.address_written().map(|dst| (self.address(dst), true)));
        match inst {
            Inst::Argument { .. } => uses.push((self.arguments, false)),
            Inst::Loop { .. } | Inst::IfBelow { .. } => {
                let repeats = matches!(inst, Inst::Loop { .. });
                let counter = repeats.then(|| self.add(Class::Address, None));
                self.loops.insert(
                    position,
                    Loop { start: position, end: 0, counter, is_innermost: repeats },
                );
                uses.extend(counter.map(|counter| (counter, true)));
            }
            Inst::End => uses
                .extend(self.loops[&open[open.len() - 1]].counter.map(|counter| (counter, true))),
            _ => {}
        }
        if let Some(count) = masked_lanes(function, inst) {
            let lanes = (0..16).map(|lane| u64::from(lane < count)).collect();
            let known = self.tails.get(&count).copied();
            let tail = known
                .unwrap_or_else(|| self.add(mask_class, Some((Ty::Mask, Constant::Lanes(lanes)))));
            self.tails.insert(count, tail);
            uses.push((tail, false));
        }
        uses
    }
}

impl From<Vreg> for Value {
    fn from(register: Vreg) -> Self {
        Self::new(register.index())
    }
}

/// The count of an access that needs a mask, because no instruction has just its size.
fn masked_lanes(function: &Function, inst: &Inst) -> Option<usize> {
    let (register, count, is_load) = match *inst {
        Inst::Load { dst, count, .. } => (dst, count, true),
        Inst::Store { value, count, .. } => (value, count, false),
        Inst::Gather { count, .. } | Inst::Scatter { count, .. } => return Some(count),
        _ => return None,
    };
    let (ty, is_avx512) = (function.ty(register), function.format.is_avx512());
    let has_form = is_whole_access(count * ty.bytes());
    (!has_form && (is_avx512 || (is_load && ty != Ty::Mask))).then_some(count)
}

/// Whether a plain move has this size.
pub fn is_whole_access(bytes: usize) -> bool {
    bytes >= 4 && bytes.is_power_of_two()
}
