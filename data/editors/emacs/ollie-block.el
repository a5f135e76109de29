;;; ollie-block.el --- How Ollie's blocks look  -*- lexical-binding: t -*-

;;; Commentary:

;; Turns a block of chat.raw into text with faces.

;;; Code:

(require 'diff-mode)
(require 'ollie-tree)
(require 'seq)

(defcustom ollie-output-lines 6
  "How many lines of a tool's output to show.  A diff is shown whole."
  :type 'natnum
  :group 'ollie)

(defun ollie-block--gist (arguments)
  "What a call with ARGUMENTS, in JSON, is about, on one line."
  (let* ((given (ollie-tree-json arguments))
         (telling (seq-filter #'stringp (mapcar (lambda (key) (alist-get key given))
                                                '(cmd pattern name path url thought prompt question)))))
    (string-replace "\n" " " (truncate-string-to-width
                              (if telling (string-join telling " ") arguments) 160 nil nil "…"))))

(defun ollie-block--output (text diff failed)
  "A tool's output TEXT, which may be a DIFF, or say why it FAILED."
  (let* ((lines (split-string text "\n"))
         (more (if diff 0 (- (length lines) ollie-output-lines))))
    (when (> more 1)
      (setq lines (append (seq-take lines ollie-output-lines) (list (format "… %d more lines" more)))))
    (mapconcat (lambda (line)
                 (propertize (concat "    " (truncate-string-to-width line 400 nil nil "…")) 'face
                             (cond (failed 'error)
                                   ((and diff (string-prefix-p "+" line)) 'diff-added)
                                   ((and diff (string-prefix-p "-" line)) 'diff-removed)
                                   (t 'shadow))))
               lines "\n")))

(defun ollie-block-render (block)
  "BLOCK as text that ends with a blank line, or an empty text if it is not shown."
  (let-alist block
    (let* ((text (string-trim-right (replace-regexp-in-string "[\r\u202a-\u202e\u2066-\u2069]" "" .content)))
           (shown (pcase .role
                    ("user" (propertize (concat .from "> " text) 'face 'bold))
                    ("assistant" text)
                    ("reasoning" (and .partial (propertize "thinking…" 'face 'shadow)))
                    ("call" (propertize (format "● %s %s" .name (ollie-block--gist text))
                                        'face 'font-lock-function-name-face))
                    ("tool" (ollie-block--output text (equal .format "diff") .isError))
                    ("output" (ollie-block--output (string-join (last (split-string text "\n") ollie-output-lines) "\n")
                                                   nil nil))
                    ("bypass" (propertize (concat "Outside the sandbox: " text) 'face 'warning))
                    ("question" (propertize (concat "? " text "\nAnswer with `o answer " .id " TEXT'") 'face 'warning))
                    ("error" (propertize text 'face 'error))
                    ((or "bypass-resolved" "retry" "stalled") (propertize text 'face 'warning))
                    ((or "info" "changes") (propertize text 'face 'shadow)))))
      (if shown (concat shown (if (equal .role "call") "\n" "\n\n")) ""))))

(provide 'ollie-block)
;;; ollie-block.el ends here
