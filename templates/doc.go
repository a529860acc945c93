// Package templates holds the text that fedsub embeds, such as the sbatch script, and renders it.
// Rendering is pure: it returns text and writes nothing, so a dry run shows the real thing.
package templates
