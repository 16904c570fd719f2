package sums

import (
	"fmt"
	"strconv"
	"testing"
)

// Set by the linker.
var work string
var sink int

func sum(b *testing.B) {
	items, _ := strconv.Atoi(work)
	for n := 0; n < b.N; n++ {
		for i := 0; i < items; i++ {
			sink += i
		}
	}
}

func BenchmarkSum(b *testing.B) {
	b.Run("size-1024", func(b *testing.B) {
		b.SetBytes(1024)
		b.ReportAllocs()
		sum(b)
	})
}

func BenchmarkChatty(b *testing.B) {
	fmt.Println("warming up")
	sum(b)
}

func BenchmarkOnGPU(b *testing.B) {
	b.Skip("no GPU")
}
