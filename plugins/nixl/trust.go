package nixl

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"time"
)

// trust is mutual TLS without an authority to run. Every peer derives the same key
// and certificate from the secret, and accepts no other, so both ends prove that they
// know the secret and it never crosses the network.
type trust struct{ config *tls.Config }

const certificateName = "kvhost-nixl"

func newTrust(secret string) (trust, error) {
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "kvhost nixl peer key v1", ed25519.SeedSize)
	if err != nil {
		return trust{}, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		DNSNames:     []string{certificateName},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC),
		// It signs itself, so that peers agree even if their Go encodes it differently.
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	template.Subject.CommonName = certificateName
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return trust{}, err
	}
	certificate, err := x509.ParseCertificate(encoded)
	if err != nil {
		return trust{}, err
	}
	accepted := x509.NewCertPool()
	accepted.AddCert(certificate)
	return trust{&tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: key}},
		ServerName:   certificateName,
		RootCAs:      accepted,
		ClientCAs:    accepted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}}, nil
}
