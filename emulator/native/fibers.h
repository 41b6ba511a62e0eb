// Fibers. swapcontext makes a system call on every switch, so x86-64 has a switch of its own.
#pragma once
#include <cstddef>

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)

struct Context { void** stack_pointer; };

extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
asm(R"(
  .pushsection .text
  .globl switch_context
  .hidden switch_context
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

// Lays out what switch_context pops: six registers, the entry point, and a slot for alignment.
static inline void make_context(Context* context, char* stack, size_t size, void (*entry)()) {
  context->stack_pointer = (void**)(stack + size) - 8;
  context->stack_pointer[6] = (void*)entry;
}

#else

#include <ucontext.h>

struct Context { ucontext_t state; };

static inline void switch_context(Context* from, Context* to) { swapcontext(&from->state, &to->state); }

static inline void make_context(Context* context, char* stack, size_t size, void (*entry)()) {
  getcontext(&context->state);
  context->state.uc_stack.ss_sp = stack;
  context->state.uc_stack.ss_size = size;
  makecontext(&context->state, entry, 0);
}

#endif
