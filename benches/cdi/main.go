// Command cdi downloads and decodes a disk as CDI's importer does, with the same libraries, and prints its size and
// CRC-32. Given a file, it also writes the disk there.
package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const (
	headerSize = 512
	xzMagic    = "\xfd7zXZ\x00"
	// A skippable frame has another magic, so a file that begins with one is taken for a raw disk.
	zstdMagic = "\x28\xb5\x2f\xfd"
)

// unpack removes layers of compression, each known by its first bytes, until what is left has none.
//
// Every layer's header goes into the same buffer and is replayed from there, with no copy. That is CDI's flaw, kept on
// purpose: a decoder that gives 512 bytes before it has taken 512 finds the rest of its input overwritten.
func unpack(stream io.Reader) (io.Reader, error) {
	header := make([]byte, headerSize)
	var seenXz, seenZstd bool
	for {
		_, err := io.ReadFull(stream, header)
		if err != nil {
			return nil, fmt.Errorf("reading a header: %w", err)
		}
		stream = io.MultiReader(bytes.NewReader(header), stream)
		switch {
		case !seenXz && bytes.HasPrefix(header, []byte(xzMagic)):
			seenXz = true
			stream, err = xz.NewReader(stream)
		case !seenZstd && bytes.HasPrefix(header, []byte(zstdMagic)):
			seenZstd = true
			stream, err = zstd.NewReader(stream)
		default:
			return stream, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// ask makes a request, for the whole body if span is empty, and accepts only the status that fits.
func ask(method, url, span string) (*http.Response, error) {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return nil, err
	}
	expected := http.StatusOK
	if span != "" {
		request.Header.Set("Range", "bytes="+span)
		expected = http.StatusPartialContent
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != expected {
		response.Body.Close()
		return nil, fmt.Errorf("%s %s answered %s, not %d", method, url, response.Status, expected)
	}
	return response, nil
}

// glance makes a request whose body is of no interest.
func glance(method, url, span string) error {
	response, err := ask(method, url, span)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// attempt is one run of the importer. It hands the decoded disk to use, and drops whatever that leaves unread.
func attempt(url string, use func(disk io.Reader) error) error {
	if err := glance(http.MethodHead, url, ""); err != nil {
		return err
	}
	response, err := ask(http.MethodGet, url, "")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	// No buffer lies between the body and the decoder, which costs xz dearly.
	disk, err := unpack(response.Body)
	if err != nil {
		return err
	}
	// CDI looks at the file through nbdkit while the download sits unread.
	if response.Header.Get("Accept-Ranges") == "bytes" {
		if err := glance(http.MethodGet, url, fmt.Sprintf("0-%d", headerSize-1)); err != nil {
			return err
		}
	}
	return use(disk)
}

func download(url string, out io.Writer) error {
	// CDI's first run usually finds that it needs scratch space, and gives up its download.
	if err := attempt(url, func(io.Reader) error { return nil }); err != nil {
		return err
	}
	return attempt(url, func(disk io.Reader) error {
		sum := crc32.NewIEEE()
		// The wrapper hides zstd's WriteTo, as CDI's stack of readers does.
		size, err := io.Copy(io.MultiWriter(sum, out), struct{ io.Reader }{disk})
		if err == nil {
			fmt.Println(size, sum.Sum32())
		}
		return err
	})
}

func save(url, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := download(url, file); err != nil {
		file.Close()
		return err
	}
	return file.Close()
}

func main() {
	log.SetFlags(0)
	var err error
	switch len(os.Args) {
	case 2:
		err = download(os.Args[1], io.Discard)
	case 3:
		err = save(os.Args[1], os.Args[2])
	default:
		log.Fatal("usage: cdi URL [FILE]")
	}
	if err != nil {
		log.Fatal(err)
	}
}
