// Command cdi downloads a disk, decodes it with the libraries that CDI uses, and prints its size and CRC-32.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// decoder picks the format by the first bytes. Like CDI, it puts no buffer between the body and the library.
func decoder(body io.Reader) (io.Reader, error) {
	head := make([]byte, 512)
	if _, err := io.ReadFull(body, head); err != nil {
		return nil, err
	}
	stream := io.MultiReader(bytes.NewReader(head), body)
	switch {
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		return xz.NewReader(stream)
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")):
		return zstd.NewReader(stream)
	}
	return nil, errors.New("the body is neither xz nor zstd")
}

func download(url string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	disk, err := decoder(response.Body)
	if err != nil {
		return err
	}
	sum := crc32.NewIEEE()
	// The wrapper hides zstd's WriteTo, as CDI's stack of readers does.
	size, err := io.Copy(sum, struct{ io.Reader }{disk})
	if err != nil {
		return err
	}
	fmt.Println(size, sum.Sum32())
	return nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: cdi URL")
	}
	if err := download(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
