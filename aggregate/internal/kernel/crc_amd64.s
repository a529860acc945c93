//go:build !purego

#include "textflag.h"

// FOLD carries Y on, modulo the CRC's polynomial, and adds it to the bytes that it lands on.
#define FOLD(offset, Y) \
	VPCLMULQDQ $0x00, Y8, Y, Y4; \
	VPCLMULQDQ $0x11, Y8, Y, Y; \
	VPXOR      offset(SI), Y4, Y4; \
	VPXOR      Y4, Y, Y

// The length of data is a multiple of 128, and at least 256.
// func fold(folded *[128]byte, data []byte, factors *[2]uint64)
TEXT ·fold(SB), NOSPLIT, $0-40
	MOVQ           folded+0(FP), DI
	MOVQ           data_base+8(FP), SI
	MOVQ           data_len+16(FP), CX
	MOVQ           factors+32(FP), AX
	VBROADCASTI128 (AX), Y8
	MOVL           $0xffffffff, AX // the CRC's starting value
	VMOVD          AX, X0
	VPXOR          0(SI), Y0, Y0
	VMOVDQU        32(SI), Y1
	VMOVDQU        64(SI), Y2
	VMOVDQU        96(SI), Y3
	SUBQ           $128, CX

next:
	ADDQ    $128, SI
	FOLD(0, Y0)
	FOLD(32, Y1)
	FOLD(64, Y2)
	FOLD(96, Y3)
	SUBQ    $128, CX
	JNZ     next
	VMOVDQU Y0, 0(DI)
	VMOVDQU Y1, 32(DI)
	VMOVDQU Y2, 64(DI)
	VMOVDQU Y3, 96(DI)
	VZEROUPPER
	RET
