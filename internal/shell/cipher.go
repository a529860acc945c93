package shell

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
)

// letterCipher encrypts a mailbox's letters with keys that exist only in the memory of its two ends.
// It keeps them out of backups and snapshots. Who may open a mailbox is up to the folder's permissions.
type letterCipher struct{ outgoing, incoming cipher.AEAD }

// agreeOnCipher makes a key pair, and has exchange trade its public half for the other end's.
func agreeOnCipher(own, other string, exchange func(ownKey []byte) (otherKey []byte, err error)) (*letterCipher, error) {
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	received, err := exchange(private.PublicKey().Bytes())
	if err != nil {
		return nil, err
	}
	public, err := ecdh.X25519().NewPublicKey(received)
	if err != nil {
		return nil, err
	}
	secret, err := private.ECDH(public)
	if err != nil {
		return nil, err
	}
	outgoing, err := cipherOf(secret, own)
	if err != nil {
		return nil, err
	}
	incoming, err := cipherOf(secret, other)
	return &letterCipher{outgoing, incoming}, err
}

// cipherOf gives each writer a key of its own, so that a letter's number can be its nonce.
func cipherOf(secret []byte, writer string) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, secret, nil, "fedsub shell "+writer, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

func (c *letterCipher) seal(number int, letter []byte) []byte {
	return c.outgoing.Seal(nil, nonceOf(number), letter, nil)
}

func (c *letterCipher) open(number int, sealed []byte) ([]byte, error) {
	return c.incoming.Open(nil, nonceOf(number), sealed, nil)
}

// nonceOf returns the 12 bytes that GCM wants.
func nonceOf(number int) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4), uint64(number))
}
