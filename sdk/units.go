package sdk

// Tokens counts tokens, or is a position in a sequence.
type Tokens int

// Blocks counts or indexes blocks, the unit that the host allocates.
type Blocks int

// Chunks counts or indexes chunks, the unit that a connector stores. A chunk is
// a whole number of blocks.
type Chunks int
